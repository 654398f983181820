library_sources += files('device.c', 'flops.c')
