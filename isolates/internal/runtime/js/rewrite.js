// Makes a cell fit for V8's REPL mode. In a worker it boots the helper isolate, which
// parses tenants' code and never runs it. No edit moves code to another line.
//
// Top-level declarations become `var`, because V8 lets no later cell change
// `const` to `let`; cell.js keeps constants constant. Imports are lifted out,
// `export` is dropped, and a top-level `return` becomes a `break`.
"use strict";

/** @type {Native} */
const native = exports;
const acorn = { exports: /** @type {any} */ ({}) };
native(1, "npm/acorn")(acorn.exports, undefined, acorn);
const { Parser, tokTypes } = acorn.exports;

const options = {
  ecmaVersion: "latest",
  allowImportExportEverywhere: true,
  allowReturnOutsideFunction: true,
  allowAwaitOutsideFunction: true,
};

class CellParser extends Parser {
  /** @type {any[]} */ returns = [];
  /** @type {any[]} */ metas = [];
  /** @type {any[]} */ dynamicImports = [];
  /** @type {any} */ literal;
  /** @type {Set<string>} */ assigned = new Set();

  /** @param {string} source */
  constructor(source) {
    super(options, source);
  }

  /** @param {any} node */
  parseReturnStatement(node) {
    if (!this.inFunction) this.returns.push(node);
    return super.parseReturnStatement(node);
  }

  /**
   * A target without a kind of binding is assigned to.
   * @param {any} target
   * @param {number} [binding]
   * @param {any} [clashes]
   */
  checkLValSimple(target, binding, clashes) {
    if (!binding && target.type === "Identifier") this.assigned.add(target.name);
    return super.checkLValSimple(target, binding, clashes);
  }

  /** @param {any} node */
  parseImportMeta(node) {
    this.metas.push(node);
    return super.parseImportMeta(node);
  }

  /** @param {any} node */
  parseDynamicImport(node) {
    this.dynamicImports.push(node);
    return super.parseDynamicImport(node);
  }

  /**
   * Braces that end the cell are an object if they can be.
   * @param {any} context
   * @param {boolean} topLevel
   * @param {any} names
   */
  parseStatement(context, topLevel, names) {
    if (!topLevel || this.type !== tokTypes.braceL || !endsWithObject(this.input.slice(this.start)))
      return super.parseStatement(context, topLevel, names);
    const node = this.startNode();
    this.literal = this.parseExpression();
    return this.parseExpressionStatement(node, this.literal);
  }
}

/** @param {string} rest */
function endsWithObject(rest) {
  try {
    const parser = new Parser(options, rest);
    parser.nextToken();
    const { type } = parser.parseExpression();
    parser.eat(tokTypes.semi);
    return type === "ObjectExpression" && parser.type === tokTypes.eof;
  } catch {
    return false;
  }
}

/** @param {any} pattern @returns {string[]} */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const parts = pattern.properties ?? pattern.elements ?? [pattern.value ?? pattern.argument ?? pattern.left];
  return parts.flatMap(namesIn);
}

/** @param {any} specifier @returns {[string, string]} */
function bindingOf({ type, local, imported }) {
  return [
    local.name,
    imported ? (imported.name ?? imported.value) : type === "ImportDefaultSpecifier" ? "default" : "*",
  ];
}

/** @param {string} source @param {boolean} forNode Whose inspector cannot import. @returns {Rewritten} */
function rewrite(source, forNode) {
  const parser = new CellParser(source);
  const { body } = parser.parse();
  const scope = parser.scopeStack[0];
  /** @type {Required<Omit<Rewritten, "failure">>} */
  const cell = {
    code: "",
    constants: [],
    variables: [...scope.var, ...scope.lexical, ...scope.functions],
    assigned: [...parser.assigned],
    imports: [],
  };

  /** @type {[number, number, string][]} Edits at one place apply in the order made. */
  const edits = [];
  const insert = (/** @type {number} */ at, /** @type {string} */ text) => edits.push([at, at, text]);
  const blank = (/** @type {number} */ from, /** @type {number} */ to) =>
    edits.push([from, to, ";" + source.slice(from + 1, to).replace(/[^\r\n\u2028\u2029]/g, " ")]);
  const parenthesize = (/** @type {any} */ node) => (insert(node.start, "("), insert(node.end, ")"));

  let nextReturn = 0;
  for (const statement of body) {
    const node = statement.declaration ?? statement;
    const first = nextReturn;
    while (parser.returns[nextReturn]?.start < statement.end) nextReturn++;
    // A function declaration stays outside the guard, to be hoisted.
    const guarded = nextReturn > 0 && node.type !== "FunctionDeclaration";
    if (guarded) insert(statement.start, ";$$:if($$cell.open){");
    for (const { start, end, argument } of parser.returns.slice(first, nextReturn)) {
      edits.push([start, start + "return".length, "{$$cell.end(("]);
      const close = `${argument ? "" : "void 0"}));break $$}`;
      edits.push([source[end - 1] === ";" ? end - 1 : end, end, close]);
    }

    if (statement.source)
      cell.imports.push({
        specifier: statement.source.value,
        bindings: statement.type === "ImportDeclaration" ? statement.specifiers.map(bindingOf) : [],
      });
    if (statement.type === "ExportDefaultDeclaration") {
      // Its node leaves out parentheses, so find the end of the keywords.
      const keywords = acorn.exports.tokenizer(source.slice(statement.start), options);
      keywords.getToken();
      blank(statement.start, statement.start + keywords.getToken().end);
      if (!(node.type.endsWith("Declaration") && node.id)) parenthesize(node);
    } else if (/^(Import|Export)/.test(statement.type)) {
      blank(statement.start, node === statement ? statement.end : node.start);
    }

    if (node.type === "VariableDeclaration" && (node.kind === "let" || node.kind === "const")) {
      edits.push([node.start, node.start + node.kind.length, "var".padEnd(node.kind.length)]);
      for (const { id, init } of node.declarations) {
        if (!init) insert(id.end, "=void 0");
        if (node.kind === "const") for (const name of namesIn(id)) cell.constants.push(name);
      }
    } else if (node.type === "ClassDeclaration" && node.id) {
      insert(node.start, `var ${node.id.name}=`);
      insert(node.end, ";");
    } else if (parser.literal && node.expression === parser.literal) {
      insert(node.start, ";");
      parenthesize(parser.literal);
    }
    if (guarded) insert(statement.end, "}");
  }
  for (const { start, end } of parser.metas) edits.push([start, end, "$$cell.meta"]);
  if (forNode) for (const { start } of parser.dynamicImports) edits.push([start, start + "import".length, "$$load"]);

  let done = 0;
  for (const [from, to, text] of edits.sort((a, b) => a[0] - b[0])) {
    cell.code += source.slice(done, from) + text;
    done = to;
  }
  cell.code += source.slice(done);
  return cell;
}

// @ts-expect-error A library is the body of a function.
return (/** @type {string} */ op, /** @type {string} */ source) => {
  if (op === "describe") return String(source);
  try {
    return JSON.stringify(rewrite(source, op === "rewrite for node"));
  } catch (error) {
    const { message, loc } = /** @type {any} */ (error);
    return JSON.stringify({
      code: source,
      failure: loc && { message: message.replace(/ \(\d+:\d+\)$/, ""), line: loc.line, column: loc.column + 1 },
    });
  }
};
