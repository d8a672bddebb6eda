"""The scripts behind `advise --verify`, `check` and the pytest plugin. They run inside the lab, like any other."""
