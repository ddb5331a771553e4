/* global input, require */
require("task").main(input);
