"""Quality assurance: accuracy metrics, tolerance checks, motion statistics, prediction and margins."""
