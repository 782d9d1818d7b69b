"""The panels. They read widgets, call the Logic classes and arrange the views, and contain no computation."""
