test_sources += can_draw ? files('fold.c', 'pictures.c', 'support.c') : []
