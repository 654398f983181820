fuzzer = static_library('fuzzer', 'driver.c', 'targets.c', dependencies: core_headers)

foreach target : ['json', 'text', 'logs', 'export', 'sizes', 'ttir', 'cases', 'pipeline']
  executable(
    'fuzz-' + target,
    link_whole: fuzzer,
    link_args: '-fsanitize=fuzzer',
    dependencies: commands_dep,
  )
endforeach
