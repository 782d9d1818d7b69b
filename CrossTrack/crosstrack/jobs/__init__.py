"""Complete tasks, as the command line, the Python API and the Slicer modules run them."""
