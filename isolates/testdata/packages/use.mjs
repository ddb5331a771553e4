import _ from "lodash";
import chunk from "lodash/chunk.js";
import { z } from "zod";
import Papa from "papaparse";
import { marked } from "marked";
import { addBusinessDays, differenceInDays, format, formatDistance } from "date-fns";
import { de } from "date-fns/locale/de";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const show = (value) => console.log(JSON.stringify(value));

show([
  _.groupBy([1.2, 1.7, 2.1], Math.floor),
  _.template("<%= a %>!")({ a: 1 }),
  _.cloneDeep({ m: [new Date(0)] }),
  chunk([1, 2, 3], 2),
  _.camelCase("Föö bar"),
]);
for (const zod of [z, require("zod").z]) {
  const user = zod.object({
    name: zod.string().min(2),
    mail: zod.email(),
    site: zod.url(),
    age: zod.coerce.number().default(1),
  });
  show([
    user.parse({ name: "Ana", mail: "a@b.co", site: "https://b.co" }),
    user.safeParse({ name: "A", mail: 1, site: "no" }).error.issues,
  ]);
}
show(Papa.parse('\ufeffa;b\r\n1;"x;""y"""\r\n\r\n2,5;é', { header: true, dynamicTyping: true, skipEmptyLines: true }));
show(Papa.unparse([{ a: 1, b: "x,y" }]));
show(marked.parse("# Title\n\n- *a* [b](http://c)\n\n| x |\n|---|\n| <y> |\n\n```js\n1\n```"));
const day = new Date(Date.UTC(2024, 1, 28, 12));
show([
  format(addBusinessDays(day, 3), "PPPP", { locale: de }),
  differenceInDays(day, 0),
  formatDistance(day, 0),
  require("date-fns").getISOWeek(day),
]);
