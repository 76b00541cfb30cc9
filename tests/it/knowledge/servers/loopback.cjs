// Preloaded into an HTTP server: binds it to loopback on $BIND_PORT, or any port, and prints the port.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (...given) {
  this.once("listening", () => console.log(`port ${this.address().port}`));
  const done = given.find((argument) => typeof argument === "function");
  return listen.call(this, Number(process.env.BIND_PORT ?? 0), "127.0.0.1", done);
};
