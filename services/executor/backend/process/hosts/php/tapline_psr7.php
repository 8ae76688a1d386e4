<?php

/**
 * The PSR-7 messages that a handler gets.
 *
 * Parameters are `mixed` and results are typed, which fits releases 1 and 2 of the interfaces alike.
 */

declare(strict_types=1);

namespace Tapline\Host;

use Psr\Http\Message\MessageInterface;
use Psr\Http\Message\ResponseInterface;
use Psr\Http\Message\ServerRequestInterface;
use Psr\Http\Message\StreamInterface;
use Psr\Http\Message\UriInterface;

trait Immutable
{
    protected function with(string $property, mixed $value): static
    {
        $copy = clone $this;
        $copy->$property = $value;
        return $copy;
    }
}

final class Stream implements StreamInterface
{
    /** @var resource|null */
    private mixed $handle;

    public function __construct(string $content = '')
    {
        $this->handle = fopen('php://memory', 'w+');
        $this->write($content);
        $this->rewind();
    }

    public function __toString(): string
    {
        return $this->handle === null ? '' : stream_get_contents($this->handle, null, 0);
    }

    public function close(): void
    {
        $this->handle = null;
    }

    public function detach(): mixed
    {
        [$handle, $this->handle] = [$this->handle, null];
        return $handle;
    }

    public function getSize(): ?int
    {
        return $this->handle === null ? null : fstat($this->handle)['size'];
    }

    public function tell(): int
    {
        return ftell($this->open());
    }

    public function eof(): bool
    {
        return $this->handle === null || $this->tell() >= $this->getSize();
    }

    public function isSeekable(): bool
    {
        return $this->handle !== null;
    }

    public function isWritable(): bool
    {
        return $this->handle !== null;
    }

    public function isReadable(): bool
    {
        return $this->handle !== null;
    }

    public function seek(mixed $offset, mixed $whence = SEEK_SET): void
    {
        if (fseek($this->open(), (int) $offset, $whence) !== 0) {
            throw new \RuntimeException("The stream has no position $offset");
        }
    }

    public function rewind(): void
    {
        $this->seek(0);
    }

    public function write(mixed $string): int
    {
        return fwrite($this->open(), (string) $string);
    }

    public function read(mixed $length): string
    {
        return $length > 0 ? fread($this->open(), (int) $length) : '';
    }

    public function getContents(): string
    {
        return stream_get_contents($this->open());
    }

    public function getMetadata(mixed $key = null): mixed
    {
        $metadata = $this->handle === null ? [] : stream_get_meta_data($this->handle);
        return $key === null ? $metadata : $metadata[$key] ?? null;
    }

    /** @return resource */
    private function open(): mixed
    {
        return $this->handle ?? throw new \RuntimeException('The stream is closed');
    }
}

final class Uri implements UriInterface
{
    use Immutable;

    private string $scheme = 'http';
    private string $userInfo = '';
    private string $host;
    private ?int $port;
    private string $path;
    private string $query;
    private string $fragment = '';

    public function __construct(string $authority, string $target)
    {
        preg_match('/^(.*?)(?::(\d+))?$/s', $authority, $parts);
        $this->host = strtolower($parts[1]);
        $this->port = isset($parts[2]) ? (int) $parts[2] : null;
        [$this->path, $this->query] = explode('?', $target, 2) + [1 => ''];
    }

    public function __toString(): string
    {
        return ($this->scheme === '' ? '' : "$this->scheme:")
            . ($this->host === '' ? '' : '//' . $this->getAuthority())
            . $this->path
            . ($this->query === '' ? '' : "?$this->query")
            . ($this->fragment === '' ? '' : "#$this->fragment");
    }

    public function getAuthority(): string
    {
        return ($this->userInfo === '' ? '' : "$this->userInfo@")
            . $this->host
            . ($this->getPort() === null ? '' : ":$this->port");
    }

    public function getScheme(): string
    {
        return $this->scheme;
    }

    public function withScheme(mixed $scheme): static
    {
        return $this->with('scheme', strtolower($scheme));
    }

    public function getUserInfo(): string
    {
        return $this->userInfo;
    }

    public function withUserInfo(mixed $user, mixed $password = null): static
    {
        return $this->with('userInfo', $password === null ? $user : "$user:$password");
    }

    public function getHost(): string
    {
        return $this->host;
    }

    public function withHost(mixed $host): static
    {
        return $this->with('host', strtolower($host));
    }

    public function getPort(): ?int
    {
        return $this->port === (['http' => 80, 'https' => 443][$this->scheme] ?? null) ? null : $this->port;
    }

    public function withPort(mixed $port): static
    {
        return $this->with('port', $port);
    }

    public function getPath(): string
    {
        return $this->path;
    }

    public function withPath(mixed $path): static
    {
        return $this->with('path', $path);
    }

    public function getQuery(): string
    {
        return $this->query;
    }

    public function withQuery(mixed $query): static
    {
        return $this->with('query', $query);
    }

    public function getFragment(): string
    {
        return $this->fragment;
    }

    public function withFragment(mixed $fragment): static
    {
        return $this->with('fragment', $fragment);
    }
}

abstract class Message implements MessageInterface
{
    use Immutable;

    /** @param array<string, list<string>> $headers */
    protected function __construct(protected array $headers, protected StreamInterface $body, protected string $version)
    {
    }

    public function getProtocolVersion(): string
    {
        return $this->version;
    }

    public function withProtocolVersion(mixed $version): static
    {
        return $this->with('version', $version);
    }

    public function getBody(): StreamInterface
    {
        return $this->body;
    }

    public function withBody(mixed $body): static
    {
        return $this->with('body', $body);
    }

    public function getHeaders(): array
    {
        return $this->headers;
    }

    public function hasHeader(mixed $name): bool
    {
        return $this->getHeader($name) !== [];
    }

    public function getHeader(mixed $name): array
    {
        return array_change_key_case($this->headers)[strtolower($name)] ?? [];
    }

    public function getHeaderLine(mixed $name): string
    {
        return implode(', ', $this->getHeader($name));
    }

    public function withHeader(mixed $name, mixed $value): static
    {
        $values = array_map('strval', is_array($value) ? array_values($value) : [$value]);
        return $this->with('headers', $this->withoutHeader($name)->headers + [$name => $values]);
    }

    public function withAddedHeader(mixed $name, mixed $value): static
    {
        return $this->withHeader($name, array_merge($this->getHeader($name), is_array($value) ? $value : [$value]));
    }

    public function withoutHeader(mixed $name): static
    {
        $isOther = fn (int|string $key): bool => strcasecmp((string) $key, $name) !== 0;
        return $this->with('headers', array_filter($this->headers, $isOther, ARRAY_FILTER_USE_KEY));
    }
}

final class Response extends Message implements ResponseInterface
{
    protected int $status = 200;
    protected string $reason = 'OK';

    public function __construct()
    {
        parent::__construct([], new Stream(), '1.1');
    }

    public function getStatusCode(): int
    {
        return $this->status;
    }

    public function getReasonPhrase(): string
    {
        return $this->reason;
    }

    public function withStatus(mixed $code, mixed $reasonPhrase = ''): static
    {
        return $this->with('status', (int) $code)->with('reason', $reasonPhrase);
    }
}

final class ServerRequest extends Message implements ServerRequestInterface
{
    protected string $method;
    protected string $target;
    protected UriInterface $uri;
    protected array $server;
    protected array $query;
    protected array $cookies = [];
    protected array $uploads = [];
    protected array $attributes = [];
    protected array|object|null $data = null;

    public function __construct(Incoming $request)
    {
        parent::__construct($request->headers, new Stream($request->body), $request->version);
        $this->method = $request->method;
        $this->target = $request->target;
        $this->uri = new Uri($this->getHeaderLine('Host'), $request->target);
        $this->server = ['REMOTE_ADDR' => $request->peer, 'REQUEST_TIME' => time()];
        $this->server['REQUEST_TIME_FLOAT'] = microtime(true);
        parse_str($this->uri->getQuery(), $query);
        $this->query = $query;
        foreach (explode(';', implode(';', $this->getHeader('Cookie'))) as $cookie) {
            if (str_contains($cookie, '=')) {
                [$name, $value] = explode('=', trim($cookie), 2);
                $this->cookies[$name] = urldecode($value);
            }
        }
    }

    public function getMethod(): string
    {
        return $this->method;
    }

    public function withMethod(mixed $method): static
    {
        return $this->with('method', $method);
    }

    public function getRequestTarget(): string
    {
        return $this->target;
    }

    public function withRequestTarget(mixed $target): static
    {
        return $this->with('target', $target);
    }

    public function getUri(): UriInterface
    {
        return $this->uri;
    }

    public function withUri(mixed $uri, mixed $preserveHost = false): static
    {
        $copy = $this->with('uri', $uri);
        $keepsHost = $uri->getHost() === '' || ($preserveHost && $this->hasHeader('Host'));
        return $keepsHost ? $copy : $copy->withHeader('Host', rtrim("{$uri->getHost()}:{$uri->getPort()}", ':'));
    }

    public function getServerParams(): array
    {
        return $this->server;
    }

    public function getCookieParams(): array
    {
        return $this->cookies;
    }

    public function withCookieParams(mixed $cookies): static
    {
        return $this->with('cookies', $cookies);
    }

    public function getQueryParams(): array
    {
        return $this->query;
    }

    public function withQueryParams(mixed $query): static
    {
        return $this->with('query', $query);
    }

    public function getUploadedFiles(): array
    {
        return $this->uploads;
    }

    public function withUploadedFiles(mixed $uploads): static
    {
        return $this->with('uploads', $uploads);
    }

    public function getParsedBody(): array|object|null
    {
        return $this->data;
    }

    public function withParsedBody(mixed $data): static
    {
        return $this->with('data', $data);
    }

    public function getAttributes(): array
    {
        return $this->attributes;
    }

    public function getAttribute(mixed $name, mixed $default = null): mixed
    {
        return array_key_exists($name, $this->attributes) ? $this->attributes[$name] : $default;
    }

    public function withAttribute(mixed $name, mixed $value): static
    {
        return $this->with('attributes', array_replace($this->attributes, [$name => $value]));
    }

    public function withoutAttribute(mixed $name): static
    {
        return $this->with('attributes', array_diff_key($this->attributes, [$name => null]));
    }
}
