"""Generated programs through the whole of torch.compile, with graphopt and without."""
