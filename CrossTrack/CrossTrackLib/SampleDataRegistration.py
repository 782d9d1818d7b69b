"""List a module's example in Slicer's Sample Data module. The example is simulated, so nothing is downloaded."""

from pathlib import Path

import slicer


def registerExample(modulePath: str) -> None:
    """Register the example of the module whose script is `modulePath`, once Slicer has loaded all modules."""
    moduleName = Path(modulePath).stem

    def loadExample(_source: object) -> None:
        slicer.util.selectModule(moduleName)
        panel = slicer.util.getModuleWidget(moduleName).panel
        panel.runner.start(panel.loadExampleSteps)

    def registerSource() -> None:
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="CrossTrack",
            sampleName=f"{moduleName} example",
            uris=[],
            fileNames=[],
            thumbnailFileName=str(Path(modulePath).parent / "Resources" / "Icons" / f"{moduleName}.png"),
            customDownloader=loadExample,
        )

    slicer.app.connect("startupCompleted()", registerSource)
