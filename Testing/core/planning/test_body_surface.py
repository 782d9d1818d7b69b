import numpy as np
import pytest

from crosstrack import InputError, Volume
from crosstrack.io.volumes import read_volume
from crosstrack.simulation.anatomy.body_surface import get_body_surface
from support.planning import add_layer, compute_coordinates, limit_field_of_view, make_torso, paint, permute_axes

TORSO = make_torso()
R, A, S = compute_coordinates(TORSO)
ANGLES = np.radians(np.arange(-30, 211, 20))
SKIN_RAS = np.column_stack([120 * np.cos(ANGLES), 85 * np.sin(ANGLES), 0 * ANGLES])


@pytest.mark.parametrize(
    "build_ct",
    [
        pytest.param(lambda: add_layer(TORSO, 6, 3, 0), id="sheet"),
        pytest.param(lambda: add_layer(TORSO, 0, 25, -850), id="blanket"),
        pytest.param(lambda: paint(TORSO, (A < -84) & (A > -110) & (np.abs(R) < 190), 200), id="solid_couch"),
        pytest.param(lambda: paint(TORSO, np.hypot(R / 111, A / 76) < 1, -850), id="thin_chest_wall"),
        pytest.param(lambda: paint(TORSO, TORSO.voxels < -900, -1000), id="noise_free_air"),
        pytest.param(lambda: permute_axes(TORSO), id="sagittal_slices"),
    ],
)
def test_body_surface_follows_skin(build_ct):
    surface = get_body_surface(build_ct())

    assert np.abs(surface.depth.sample(SKIN_RAS)).max() < 4
    assert surface.is_scanned(SKIN_RAS).all()
    assert surface.depth.sample((0, 0, 0)) > 70
    assert surface.depth.sample((150, -95, 0)) < -20


@pytest.mark.parametrize("padding_hu", [-1000, -1024, -3024])
def test_body_surface_does_not_take_field_of_view_for_skin(padding_hu):
    surface = get_body_surface(limit_field_of_view(TORSO, (0, 0), 100, padding_hu))

    assert surface.depth.sample((97, 0, 0)) > 25
    assert surface.is_scanned(np.array([(105.0, 0, 0), (0, 90, 0)])).tolist() == [False, True]


def test_body_surface_includes_lung_at_boundary_of_cropped_ct():
    ct = paint(TORSO, np.hypot(R / 95, A / 60) < 1, -830)

    surface = get_body_surface(Volume(ct.voxels[:, :, :66], ct.ijk_to_ras))

    assert surface.depth.sample((-20, 0, 0)) > 60


def test_body_surface_finds_no_skin_in_cropped_lung(data):
    assert get_body_surface(read_volume(data / "4dct/4d-lung-p102/phases/phase-00.nrrd")).mask.all()


def test_body_surface_rejects_ct_without_tissue():
    with pytest.raises(InputError, match="no value above -400"):
        get_body_surface(paint(TORSO, True, -1000))
