// Stands in for the URL parser's 200 KB of IDNA tables, which Go already has.
"use strict";

exports.toASCII = (/** @type {string} */ domain) => require("runtime").call("idna", domain) || null;
