"""Ridge autoregression: the reference method for respiratory prediction."""

import numpy as np


def forecast_with_ridge(trace, horizon_s, lag_count=10, window_s=120.0, penalty=1.0):
    """Regress on the last samples of all axes, refitting for each sample. Sampling is assumed to be uniform."""
    positions = trace.positions_ras
    interval_s = np.median(np.diff(trace.times_s))
    horizon = int(np.ceil(horizon_s / interval_s - 0.05))
    window_size = round(window_s / interval_s)
    indices = np.arange(len(trace))
    features = positions[np.maximum(indices[:, None] - np.arange(lag_count), 0)].reshape(len(trace), -1)
    forecasts = positions[np.maximum(indices - horizon, 0)]
    for index in indices[lag_count + 2 * horizon :]:
        training = slice(max(lag_count - 1, index - 2 * horizon - window_size), index - 2 * horizon + 1)
        inputs = features[training]
        targets = positions[horizon:][training]
        centered = inputs - inputs.mean(axis=0)
        weights = np.linalg.solve(centered.T @ centered + penalty * np.eye(3 * lag_count), centered.T @ targets)
        forecasts[index] = targets.mean(axis=0) + (features[index - horizon] - inputs.mean(axis=0)) @ weights
    return forecasts
