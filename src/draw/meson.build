# The page is kept as source files, and becomes string literals here.
page_parts = {
  'HTML': ['page.html'],
  'STYLE': ['page.css', 'expand.css', 'compare.css'],
  'SCRIPT': [
    'dom.js',
    'data.js',
    'charts.js',
    'summary.js',
    'memory.js',
    'saved.js',
    'frontier.js',
    'diagram.js',
    'expand.js',
    'passes.js',
    'details.js',
    'search.js',
    'main.js',
  ],
}
page_text = configuration_data()
foreach part, names : page_parts
  text = ''
  foreach name : names
    text += import('fs').read('page' / name)
  endforeach
  # A question mark could start a trigraph.
  text = text.replace('\\', '\\\\').replace('"', '\\"').replace('?', '\\?').replace('\n', '\\n')
  page_text.set('PAGE_' + part, '"' + text + '"')
endforeach
configure_file(output: 'page_text.h', configuration: page_text)

draw_sources += files(
  'caption.c',
  'compare.c',
  'diagram.c',
  'dot.c',
  'draw.c',
  'focus.c',
  'fold.c',
  'layout.c',
  'markup.c',
  'outline.c',
  'page.c',
  'page_data.c',
  'pictures.c',
  'repeats.c',
  'scene.c',
)
