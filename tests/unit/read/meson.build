test_sources += files('forms.c', 'infer.c', 'pasted.c', 'support.c', 'syntax.c')
