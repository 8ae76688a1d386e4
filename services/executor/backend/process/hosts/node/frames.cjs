// WebSocket frames (RFC 6455), without extensions.
"use strict";

const Opcode = { CONTINUATION: 0, TEXT: 1, BINARY: 2, CLOSE: 8, PING: 9, PONG: 10 };
const MAX_MESSAGE_BYTES = 100 << 20;
const MAX_CONTROL_BYTES = 125;

class Violation extends Error {
  /**
   * @param {number} code The close code to answer with.
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {number} opcode
 * @param {Buffer} payload
 */
function encode(opcode, payload) {
  const extra = payload.length < 126 ? 0 : payload.length < 65536 ? 2 : 8;
  const head = Buffer.alloc(2 + extra);
  head[0] = 0x80 | opcode;
  head[1] = extra === 0 ? payload.length : extra === 2 ? 126 : 127;
  if (extra === 2) head.writeUInt16BE(payload.length, 2);
  if (extra === 8) head.writeBigUInt64BE(BigInt(payload.length), 2);
  return Buffer.concat([head, payload]);
}

/**
 * Yields how many bytes it needs next, and is given exactly those.
 * @param {(opcode: number, payload: Buffer) => void} deliver Takes each control frame and each whole message.
 * @returns {Generator<number, never, Buffer>}
 */
function* parse(deliver) {
  let [started, size, message] = [0, 0, Buffer.alloc(0)];
  for (;;) {
    const [first, second] = yield 2;
    const [isFinal, opcode] = [first >= 0x80, first & 0x0f];
    const isControl = opcode >= Opcode.CLOSE;
    let length = second & 0x7f;
    const isInTurn = isControl ? isFinal && length <= MAX_CONTROL_BYTES : !started !== !opcode;
    if (first & 0x70 || second < 0x80 || !Object.values(Opcode).includes(opcode) || !isInTurn) {
      throw new Violation(1002, "malformed frame");
    }
    if (length === 126) length = (yield 2).readUInt16BE();
    else if (length === 127) length = Number((yield 8).readBigUInt64BE());
    if (!isControl && size + length > MAX_MESSAGE_BYTES) throw new Violation(1009, "message too large");
    const mask = yield 4;
    const payload = yield length;
    for (let index = 0; index < length; index++) payload[index] ^= mask[index & 3];
    if (isControl || (isFinal && !started)) {
      deliver(opcode, payload);
      continue;
    }
    started ||= opcode;
    if (size + length > message.length) message = Buffer.concat([message], Math.max(size + length, 2 * size));
    size += payload.copy(message, size);
    if (isFinal) {
      deliver(started, message.subarray(0, size));
      [started, size, message] = [0, 0, Buffer.alloc(0)];
    }
  }
}

/**
 * Returns a function that takes a connection's bytes as they come. It throws a Violation.
 * @param {(opcode: number, payload: Buffer) => void} deliver
 */
function decoder(deliver) {
  const parser = parse(deliver);
  let [wanted, filled] = [Buffer.alloc(parser.next().value), 0];
  return (/** @type {Buffer} */ bytes) => {
    for (let offset = 0; offset < bytes.length || filled === wanted.length; ) {
      const copied = bytes.copy(wanted, filled, offset);
      [offset, filled] = [offset + copied, filled + copied];
      if (filled === wanted.length) [wanted, filled] = [Buffer.alloc(parser.next(wanted).value), 0];
    }
  };
}

module.exports = { MAX_CONTROL_BYTES, Opcode, Violation, decoder, encode };
