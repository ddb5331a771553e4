// The bundles in generated/ have no types.
declare module "npm/*";
