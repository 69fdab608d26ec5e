"""The report of a bagging job: `summary` builds report.json, and `page` presents it."""
