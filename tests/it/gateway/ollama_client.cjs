// Uses the model named by the first argument through Ollama's JavaScript client, and prints what came.
const { Ollama } = require("ollama");

(async () => {
  const [model, ollama] = [process.argv[2], new Ollama({ host: process.env.OLLAMA_HOST })];
  const options = { temperature: 0, num_predict: 8 };
  const messages = [{ role: "user", content: "What is the capital of France?" }];
  let [streamed, last] = ["", null];
  for await (last of await ollama.chat({ model, messages, options, stream: true })) {
    streamed += last.message.content;
  }
  const pulled = [];
  for await (const { status } of await ollama.pull({ model, stream: true })) pulled.push(status);
  console.log(JSON.stringify({
    streamed,
    last,
    pulled,
    plain: (await ollama.chat({ model, messages, options })).message.content,
    generated: (await ollama.generate({ model, prompt: messages[0].content, options })).response,
    listed: (await ollama.list()).models.map((it) => it.name),
    running: (await ollama.ps()).models.map((it) => it.name),
    capabilities: (await ollama.show({ model })).capabilities,
    version: (await ollama.version()).version,
    missing: await ollama.show({ model: "nothing" }).catch((error) => error.status_code),
  }));
})();
