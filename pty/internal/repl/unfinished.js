// Answers whether more lines could mend some code. That is so if it does not parse, and what
// follows it changes the error. Nothing is run.
/* global exports */
const AsyncFunction = /** @type {FunctionConstructor} */ (async function () {}.constructor);

/** @param {string} code */
function fault(code) {
  try {
    new AsyncFunction(code);
    return "";
  } catch (error) {
    return String(error);
  }
}

/** @param {string} code */
exports.main = (code) => {
  // A function cannot import, so those lines are left out. The last may have yet to name its module.
  code = code.replace(/^[ \t]*import\b(?![.(])[^"']{0,4000}["'].*?["']/gm, "");
  if (/^[ \t]*import\b(?![.(])[^"'`]{0,4000}(?![^])/m.test(code)) return true;
  const alone = fault(code);
  return alone !== "" && [")", "]", "}", "`", "*/", "@", "x"].some((more) => fault(`${code}\n${more}`) !== alone);
};
