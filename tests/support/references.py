"""A fitted mixture in SciPy's terms, from its public attributes alone."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, multivariate_t


def matrices(model, deviations=1.0):
    """(K, d, d) covariances. A standardised spherical variance is in units of the columns' `deviations`."""
    (k, d), covariances = model.means_.shape, model.covariances_
    match model.covariance_type:
        case "diag":
            return np.array([np.diag(variances) for variances in covariances])
        case "spherical":
            return np.array([variance * np.eye(d) * deviations**2 for variance in covariances])
    return np.broadcast_to(covariances, (k, d, d))


def joint_densities(model, rows):
    """(n, K) each component's weight times its density."""
    components = map(multivariate_normal, model.means_, matrices(model))
    return np.column_stack([component.pdf(rows) for component in components]) * model.weights_


def log_joints(model, rows):
    """(n, K) each Gaussian or Student-t component's weight times its density of the values that a row has."""
    joints, degrees = np.zeros((len(rows), len(model.weights_))), getattr(model, "degrees_of_freedom_", None)
    for seen in np.unique(~np.isnan(rows), axis=0):
        own = (~np.isnan(rows) == seen).all(axis=1)
        for k, (mean, matrix) in enumerate(zip(model.means_, matrices(model), strict=True)):
            if seen.any():
                shape = mean[seen], matrix[np.ix_(seen, seen)]
                law = multivariate_normal(*shape) if degrees is None else multivariate_t(*shape, degrees[k])
                joints[own, k] = law.logpdf(rows[own][:, seen])
    return joints + np.log(model.weights_)


def assert_constrained(covariances, code, tolerance=1e-7):
    """The matrices have the volumes, shapes and orientations of one of mclust's codes."""
    (volume, shape, orientation), d = code, covariances.shape[1]
    logs = np.linalg.slogdet(covariances)[1] / d
    shapes = covariances / np.exp(logs)[:, None, None]
    scale = np.sqrt(shapes.diagonal(axis1=1, axis2=2).max(axis=0))
    if volume == "E":
        assert np.ptp(logs) < tolerance
    if orientation == "I":
        assert not (covariances * (1 - np.eye(d))).any()
    if shape == "I":
        assert_allclose(shapes.diagonal(axis1=1, axis2=2), 1, tolerance)
    elif shape == "E" and orientation != "V":
        assert np.abs((shapes - shapes[0]) / np.outer(scale, scale)).max() < tolerance
    elif shape == "E":
        assert np.ptp(np.log(np.linalg.eigvalsh(shapes)), axis=0).max() < tolerance
    elif orientation == "E":
        products = shapes[:, None] @ shapes
        assert (
            np.abs(products - products.swapaxes(2, 3)).max((2, 3)) < tolerance * np.abs(products).max((2, 3))
        ).all()


def from_truth(rows, truth, n_iter=30):
    """The mean log-likelihood that textbook EM reaches from the generating parameters, by dense matrices."""
    weights, means, loadings, unique = (np.array(part) for part in truth)
    for _ in range(n_iter + 1):
        matrices = loadings @ loadings.swapaxes(1, 2) + unique[:, :, None] * np.eye(rows.shape[1])
        inverses, offsets = np.linalg.inv(matrices), rows - means[:, None]
        joint = -0.5 * (
            (offsets @ inverses * offsets).sum(axis=2).T + np.linalg.slogdet(2 * np.pi * matrices)[1]
        )
        densities = np.logaddexp.reduce(joint + np.log(weights), axis=1)
        shares = np.exp(joint + np.log(weights) - densities[:, None]).T
        weights, means = shares.mean(axis=1), shares @ rows / shares.sum(axis=1)[:, None]
        for k, own in enumerate(shares):
            scatter, gain = np.cov(rows.T, aweights=own, bias=True), inverses[k] @ loadings[k]
            moment = np.eye(gain.shape[1]) - gain.T @ loadings[k] + gain.T @ scatter @ gain
            loadings[k] = scatter @ gain @ np.linalg.inv(moment)
            unique[k] = scatter.diagonal() - (loadings[k] * (scatter @ gain)).sum(axis=1)
    return densities.mean()


def naive_gower(rows, others, ranges):
    differences = np.abs(np.asarray(rows, float)[:, None] - others)
    differences[..., : len(ranges)] /= np.where(ranges > 0, ranges, np.inf)
    differences[..., len(ranges) :] = np.sign(differences[..., len(ranges) :])
    n_common = (~np.isnan(differences)).sum(axis=2)
    return np.where(n_common > 0, np.nansum(differences, axis=2) / np.maximum(n_common, 1), 1)
