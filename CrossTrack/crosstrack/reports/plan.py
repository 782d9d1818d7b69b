"""The one-page report of a plan, for a chart round."""

from ..io.results.run_record import RunRecord
from ..planning.plan import Plan
from ..planning.prediction import CONTRASTS_DB
from .plan_images import EXCLUSION_COLORS, QUALITY_COLORS, render_overview_images, render_plane_images
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock


def render_plan_page(plan: Plan, record: RunRecord, signature: SignatureBlock | None = None) -> Page:
    """Return the page. It contains no path, and no name but those of `signature`."""
    return render_page(
        "plan.html",
        "Ultrasound probe plan",
        signature,
        plan=plan,
        overview_images=render_overview_images(plan),
        plane_images=render_plane_images(plan) if plan.placements else [],
        quality_colors=QUALITY_COLORS,
        exclusion_colors=EXCLUSION_COLORS,
        contrasts_db=CONTRASTS_DB,
        provenance=Provenance(record),
    )
