// The type of every bundle in generated/.
declare const bundle: any;
export = bundle;
