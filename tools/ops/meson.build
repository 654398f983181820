executable('op-facts', 'facts.c', dependencies: core_dep)
