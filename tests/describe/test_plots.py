import io
import pickle

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import chi2, norm

import daskcluster as dc


def blobs(n_columns, k=3, n_rows=300):
    generator = np.random.default_rng(0)
    centres = 12 * np.arange(k)[:, None] * generator.choice([-1, 1], n_columns)
    return centres[np.arange(n_rows) % k] + generator.normal(size=(n_rows, n_columns))


def drawn(figure, kind):
    return [artist for artist in figure.axes[0].collections if isinstance(artist, kind)]


@pytest.mark.parametrize(
    ("method", "n_columns", "kinds"),
    [
        ("gmm", 1, "density clusters criterion convergence"),
        ("gmm", 5, "clusters profiles criterion convergence"),
        ("kmeans", 2, "clusters profiles criterion convergence"),
        ("minibatch", 3, "clusters convergence"),
        ("kmedoids", 1, "clusters criterion"),
        ("linkage", 3, "clusters dendrogram"),
    ],
)
def test_fitted_and_loaded_models_draw_labelled_figures(method, n_columns, kinds, tmp_path):
    model = dc.fit(blobs(n_columns), range(2, 5), method=method)
    model.save(tmp_path, report=False)
    for subject in (model, dc.load(tmp_path)):
        for kind in kinds.split():
            figure = subject.plot(kind)
            assert isinstance(figure, Figure)
            assert figure.axes[0].get_title("left")
            assert figure.axes[0].get_ylabel()
            figure.savefig(io.BytesIO(), dpi=20)


def test_an_ellipse_is_the_90_percent_contour_of_its_component():
    rows = blobs(2) @ [[1, 0.8], [0, 0.5]]
    model = dc.fit(rows, 3)
    figure = model.plot("clusters")
    outlines = drawn(figure, LineCollection)[0].get_segments()
    for outline, mean, precision in zip(outlines, model.means_, model.precisions_, strict=True):
        assert_allclose(cdist(outline, [mean], "mahalanobis", VI=precision) ** 2, chi2.ppf(0.9, 2))
    assert_allclose(np.sort(drawn(figure, PathCollection)[0].get_offsets(), axis=0), np.sort(rows, axis=0))


def test_the_projection_finds_the_columns_that_separate_among_wider_noise():
    noise = 100 * np.random.default_rng(1).normal(size=(300, 6))
    model = dc.fit(np.c_[noise, blobs(1)], 3, covariance_type="diag")
    assert model.plot().axes[0].get_xlabel().startswith("1.00 x6")


def test_the_criterion_has_a_line_for_each_family_and_marks_the_choice():
    model = dc.fit(blobs(2), range(1, 6), covariance_type=["full", "spherical"], criterion="aic")
    lines = {line.get_label(): line.get_xydata() for line in model.plot("criterion").axes[0].lines}
    for family, rows in model.sweep_.groupby("covariance_type"):
        assert_allclose(lines[family], rows[["k", "aic"]])
    chosen = lines[f"chosen: K={model.n_components}, {model.covariance_type}"]
    assert_allclose(chosen, model.sweep_.query("best")[["k", "aic"]])


def test_the_density_is_that_of_the_groups_normal_curves():
    model = dc.fit(blobs(1), 3)
    curve = next(line for line in model.plot("density").axes[0].lines if line.get_label() == "mixture")
    groups = blobs(1).reshape(-1, 3)
    densities = norm.pdf(curve.get_xdata()[:, None], groups.mean(axis=0), groups.std(axis=0))
    assert_allclose(curve.get_ydata(), densities.mean(axis=1), atol=1e-9)


def test_the_cut_crosses_k_branches():
    model = dc.fit(blobs(2), 3, method="linkage")
    level = model.plot("dendrogram").axes[0].lines[0].get_ydata()[0]
    assert (model.linkage_matrix_[:, 2] > level).sum() == 2


def test_a_settled_fit_is_drawn_flat():
    model = dc.fit(blobs(2), 3)
    axes = model.plot("convergence").axes[0]
    assert np.ptp(axes.lines[0].get_ydata()) < 0.01 * np.ptp(axes.get_ylim())


def test_a_pickle_holds_no_rows_and_draws_those_that_it_is_given():
    rows = blobs(2)
    content = pickle.dumps(dc.fit(rows, 3))
    assert rows[0].tobytes() not in content
    model = pickle.loads(content)
    assert drawn(model.plot(), PathCollection) == []
    assert len(drawn(model.plot("clusters", rows[:50]), PathCollection)[0].get_offsets()) == 50


@pytest.mark.parametrize(
    ("kind", "cause"), [("dendrogram", "linkage"), ("density", "one column"), ("pie", "no plot 'pie'")]
)
def test_a_plot_that_does_not_apply_lists_those_that_do(kind, cause):
    with pytest.raises(dc.DaskclusterError, match=f"{cause}.*This model has 'clusters', 'profiles'"):
        dc.fit(blobs(2), 3).plot(kind)
