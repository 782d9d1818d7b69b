"""The default contour tracker."""
