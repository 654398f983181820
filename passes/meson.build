fs = import('fs')
library_sources += files('table.c')
foreach row : fs.read('table.def').split('\n')
  source = row.replace('PASS(', '').replace(')', '.c')
  if row.startswith('PASS(') and fs.is_file(source)
    library_sources += files(source)
  endif
endforeach

# The passes that need several files.
subdir('remove_clones')
subdir('reinplace')
subdir('narrow_writes')
subdir('invalid')
subdir('partition')
subdir('partition/limits')
