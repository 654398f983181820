// Checks style sheets against CSS's grammar, and that every variable they use is defined.
// Usage: node tools/lint/css.js FILE...
const { readFileSync } = require("node:fs");
const { lexer, parse, walk } = require("css-tree");

const sheets = process.argv.slice(2).map((path) => [path, readFileSync(path, "utf8")]);
const everything = sheets.map(([, text]) => text).join("\n");

for (const [path, text] of sheets) {
  const complain = (line, message) => {
    console.error(`${path}:${line}: ${message.split("\n")[0]}`);
    process.exitCode = 1;
  };
  const onParseError = (error) => complain(error.line, error.message);
  walk(parse(text, { positions: true, onParseError }), (node) => {
    if (node.type !== "Declaration" || node.property.startsWith("--")) return;
    const { start, end } = node.loc;
    const variables = text.slice(start.offset, end.offset).match(/(?<=var\()--[\w-]+/g) ?? [];
    for (const name of variables)
      if (!everything.includes(`${name}:`)) complain(start.line, `${name} is not defined`);
    // The grammar cannot judge a value that holds a variable.
    const error = variables.length
      ? lexer.checkPropertyName(node.property)
      : lexer.matchProperty(node.property, node.value).error;
    if (error) complain(start.line, `${node.property}: ${error.message}`);
  });
}
