const fs = require("node:fs");
const failure = (f) => {
  try {
    f();
  } catch (e) {
    return e.code;
  }
};

fs.mkdirSync("a/b", { recursive: true });
fs.writeFileSync("a/b/x.txt", "\ufeffone\r\n");
fs.appendFileSync("a/b/x.txt", Buffer.from("two"));
fs.symlinkSync("b/x.txt", "a/link");
fs.chmodSync("a/link", 0o750);
fs.utimesSync("a/b/x.txt", 1, 1000);
const stat = fs.statSync("a/link");
console.log(
  JSON.stringify(fs.readFileSync("a/link", "utf8")),
  stat.size,
  stat.mode.toString(8),
  stat.mtime,
  fs.lstatSync("a/link").isSymbolicLink(),
  fs.readlinkSync("a/link"),
);
fs.cpSync("a/b", "c/d", { recursive: true });
fs.renameSync("c/d/x.txt", "c/y.txt");
console.log(
  fs.readdirSync(".", { recursive: true }).sort(),
  fs.readdirSync("c", { withFileTypes: true }).map((e) => [e.name, e.isDirectory()]),
);
console.log(
  [
    () => fs.readFileSync("none"),
    () => fs.readFileSync("a"),
    () => fs.writeFileSync("none/x", ""),
    () => fs.writeFileSync("c/y.txt", "", { flag: "wx" }),
    () => fs.mkdirSync("a"),
    () => fs.rmdirSync("a"),
    () => fs.readdirSync("c/y.txt"),
    () => fs.statSync("c/y.txt/z"),
    () => fs.unlinkSync("a"),
    () => fs.renameSync("a", "a/b/in"),
    () => fs.rmSync("none"),
    () => fs.rmSync("none", { force: true }),
    () => fs.accessSync("none"),
    () => fs.rmdirSync("c/none/../d"),
    () => fs.writeFileSync("x", {}),
  ].map(failure),
);

const fd = fs.openSync("sparse", "w+");
fs.writeSync(fd, "ab");
fs.writeSync(fd, Buffer.from("cd"), 0, 2, 300000);
const piece = Buffer.alloc(4);
console.log(fs.readSync(fd, piece, 0, 4, 299999), piece, fs.fstatSync(fd).size);
fs.writeSync(fd, Buffer.from("XY"), { position: 1 });
fs.ftruncateSync(fd, 3);
fs.closeSync(fd);
const large = Buffer.alloc(9 << 20, "0123456");
fs.writeFileSync("large", large);
console.log(fs.readFileSync("sparse"), fs.readFileSync("large").equals(large));

fs.readFile("none", async (error) => {
  console.log(error.message);
  await fs.promises.rm("a", { recursive: true });
  await require("node:stream/promises").pipeline(fs.createReadStream("large"), fs.createWriteStream("piped"));
  const handle = await fs.promises.open("piped");
  console.log(fs.existsSync("a"), (await handle.stat()).size, (await handle.readFile()).equals(large));
  await handle.close();
  const patch = fs.createWriteStream("sparse", { flags: "r+", start: 2 });
  patch.on("open", () => patch.end("!", () => console.log(fs.readFileSync("sparse", "utf8"))));
});
