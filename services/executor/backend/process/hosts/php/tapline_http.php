<?php

/** HTTP/1.1 messages as bytes. Nothing here touches a socket. */

declare(strict_types=1);

namespace Tapline\Host;

/** A request that the host turns down by itself. Its code is the status. */
final class BadRequest extends \Exception
{
}

final class Incoming
{
    /** @var array<string, list<string>> */
    public array $headers = [];
    public string $body = '';
    /** @var array<string, string> How each header's name was first spelled, by its lower case. */
    private array $spellings = [];

    public function __construct(
        public string $method,
        public string $target,
        public string $version,
        public string $peer,
    ) {
    }

    public function addHeader(string $name, string $value): void
    {
        // The router sends lower case, where Go sends the capitals that handlers look for in getHeaders().
        $this->headers[$this->spellings[strtolower($name)] ??= ucwords($name, '-')][] = $value;
    }

    /** In lower case, for comparing. */
    public function token(string $lowerCaseName): string
    {
        return strtolower(implode(',', $this->headers[$this->spellings[$lowerCaseName] ?? ''] ?? []));
    }

    public function keepsAlive(): bool
    {
        return $this->version === '1.1' && !str_contains($this->token('connection'), 'close');
    }
}

final class Reply
{
    private const REASONS = [
        200 => 'OK',
        201 => 'Created',
        400 => 'Bad Request',
        413 => 'Content Too Large',
        431 => 'Request Header Fields Too Large',
        500 => 'Internal Server Error',
    ];

    public function __construct(private int $status, private string $body = '', private string $headers = '')
    {
    }

    public static function text(int $status, string $text): self
    {
        return new self($status, $text, "Content-Type: text/plain; charset=utf-8\r\n");
    }

    public function encode(?Incoming $request, bool $keepAlive): string
    {
        return "HTTP/1.1 $this->status " . self::REASONS[$this->status] . "\r\n$this->headers"
            . 'Content-Length: ' . strlen($this->body) . "\r\n"
            . ($keepAlive ? '' : "Connection: close\r\n")
            . "\r\n" . ($request?->method === 'HEAD' ? '' : $this->body);
    }
}

/** Reads one connection's requests from bytes that arrive in pieces of any size. */
final class RequestParser
{
    private const MAX_HEAD_BYTES = 1 << 20;
    private const MAX_BODY_BYTES = 64 << 20;

    private string $buffer = '';
    private int $offset = 0;
    private ?\Generator $progress = null;

    public function __construct(private string $peer, private \Closure $sendContinue)
    {
    }

    public function feed(string $bytes): void
    {
        if ($this->offset > 0) {
            [$this->buffer, $this->offset] = [substr($this->buffer, $this->offset), 0];
        }
        $this->buffer .= $bytes;
    }

    public function isIdle(): bool
    {
        return $this->progress === null && $this->offset === strlen($this->buffer);
    }

    /** The next request, once all of it has come. */
    public function next(): ?Incoming
    {
        if ($this->isIdle()) {
            return null;
        }
        $this->progress?->next();
        $this->progress ??= $this->request();
        if ($this->progress->valid()) {
            return null;
        }
        [$request, $this->progress] = [$this->progress->getReturn(), null];
        $this->feed(''); // lets go of the request's bytes
        return $request;
    }

    /** Like the readers below, it yields whenever it needs more bytes. */
    private function request(): \Generator
    {
        $line = (yield from $this->line()) ?: (yield from $this->line());
        if (!preg_match('~^(\S+) (\S+) HTTP/(1\.[01])$~', $line, $parts)) {
            throw new BadRequest('Malformed request line', 400);
        }
        $request = new Incoming($parts[1], $parts[2], $parts[3], $this->peer);
        foreach ((yield from $this->fields()) as [$name, $value]) {
            $request->addHeader($name, trim($value, " \t"));
        }
        $chunked = $request->token('transfer-encoding') === 'chunked';
        $length = $chunked ? 0 : self::size($request->token('content-length') ?: '0', 10, self::MAX_BODY_BYTES);
        if ($request->token('expect') === '100-continue') {
            ($this->sendContinue)();
        }
        $request->body = yield from ($chunked ? $this->chunks() : $this->bytes($length));
        return $request;
    }

    private function fields(): \Generator
    {
        $fields = [];
        for ($size = 0; ($line = yield from $this->line()) !== ''; $fields[] = explode(':', $line, 2)) {
            if (($size += strlen($line)) > self::MAX_HEAD_BYTES) {
                throw new BadRequest("The request's headers are too large", 431);
            }
            if (!strpos($line, ':')) {
                throw new BadRequest('Malformed header', 400);
            }
        }
        return $fields;
    }

    private function chunks(): \Generator
    {
        $body = '';
        while (true) {
            $digits = trim(explode(';', yield from $this->line())[0]);
            $size = self::size($digits, 16, self::MAX_BODY_BYTES - strlen($body));
            if ($size === 0) {
                yield from $this->fields(); // trailers
                return $body;
            }
            $body .= yield from $this->bytes($size);
            if ((yield from $this->line()) !== '') {
                throw new BadRequest('Malformed chunk', 400);
            }
        }
    }

    private function line(): \Generator
    {
        while (($end = strpos($this->buffer, "\n", $this->offset)) === false) {
            if (strlen($this->buffer) - $this->offset > self::MAX_HEAD_BYTES) {
                throw new BadRequest("The request's headers are too large", 431);
            }
            yield;
        }
        return rtrim($this->take($end + 1 - $this->offset), "\r\n");
    }

    private function bytes(int $length): \Generator
    {
        while (strlen($this->buffer) - $this->offset < $length) {
            yield;
        }
        return $this->take($length);
    }

    private function take(int $length): string
    {
        $this->offset += $length;
        return substr($this->buffer, $this->offset - $length, $length);
    }

    private static function size(string $digits, int $base, int $limit): int
    {
        if (!preg_match($base === 10 ? '/^[0-9]{1,18}$/' : '/^[0-9a-f]{1,15}$/i', $digits)) {
            throw new BadRequest('Malformed body length', 400);
        }
        if (intval($digits, $base) > $limit) {
            throw new BadRequest("The request's body is over " . (self::MAX_BODY_BYTES >> 20) . ' MiB', 413);
        }
        return intval($digits, $base);
    }
}
