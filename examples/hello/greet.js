module.exports = async ({ request }) => {
  // The router passes each {parameter} of the trigger's path as a header, whose bytes Node.js reads as Latin-1.
  const name = Buffer.from(request.get("X-Fission-Params-Name") ?? "stranger", "latin1").toString();
  return { status: 200, headers: { "Content-Type": "text/plain" }, body: `Hello, ${name}!\n` };
};
