test_sources += files('explain.c', 'partition.c', 'random.c', 'sides.c')
