// Joins and splits arrays in V8's builtins, beside short-lived workers that do the same, until a file named
// `stop` appears.
const { existsSync } = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");

let wrong = 0;

function survivesRoundTrip() {
  const numbers = Array.from({ length: 20000 }, (_, index) => (index * 31) % 9973);
  return numbers.join(";").split(";").length === numbers.length;
}

function serve() {
  if (!survivesRoundTrip()) wrong++;
  if (existsSync("stop")) console.log(wrong, "wrong");
  else setImmediate(serve);
}

function employ() {
  new Worker(__filename).on("exit", (status) => {
    wrong += status;
    if (!existsSync("stop")) employ();
  });
}

if (isMainThread) {
  console.log("ready");
  serve();
  employ();
} else {
  process.exit(survivesRoundTrip() ? 0 : 1);
}
