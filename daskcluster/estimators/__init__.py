"""The scikit-learn estimators that users hold."""
