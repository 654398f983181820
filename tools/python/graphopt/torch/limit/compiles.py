"""Counts compiles. They allocate too, so a step that has one cannot be measured."""

count = 0  # of graphs, of their backwards and of the bodies of loops
