// Counts the bytes of a download.
/* global fetch, process */
let size = 0;
for await (const chunk of (await fetch(`https://api.test:${process.env.PORT}/large`)).body) size += chunk.length;
size;
