<?php

/** Form bodies, which Fission's server parses ahead of the handler. It leaves JSON alone. */

declare(strict_types=1);

namespace Tapline\Host;

use Psr\Http\Message\StreamInterface;
use Psr\Http\Message\UploadedFileInterface;

final class Forms
{
    public static function parse(ServerRequest $request): ServerRequest
    {
        $type = $request->getHeaderLine('Content-Type');
        if (stripos($type, 'application/x-www-form-urlencoded') === 0) {
            parse_str((string) $request->getBody(), $fields);
            $request = $request->withParsedBody($fields);
        } elseif (preg_match('~^multipart/form-data.*boundary="?([^";]+)~i', $type, $boundary)) {
            [$fields, $files] = self::parseMultipart((string) $request->getBody(), $boundary[1]);
            $request = $request->withParsedBody(self::nest($fields))->withUploadedFiles(self::nest($files));
        }
        $request->getBody()->rewind();
        return $request;
    }

    /** @return array{list<array{string, string}>, list<array{string, UploadedFile}>} */
    private static function parseMultipart(string $body, string $boundary): array
    {
        $fields = $files = [];
        foreach (array_slice(explode("\r\n--$boundary", "\r\n$body"), 1, -1) as $part) {
            [$head, $content] = explode("\r\n\r\n", $part, 2) + [1 => ''];
            if (!preg_match('/;\s*name=(?|"([^"]*)"|([^;\s]+))/i', $head, $name)) {
                continue;
            }
            if (preg_match('/;\s*filename=(?|"([^"]*)"|([^;\s]+))/i', $head, $fileName)) {
                preg_match('/^Content-Type:\s*([^\r]+)/im', $head, $type);
                $files[] = [$name[1], new UploadedFile(new Stream($content), $fileName[1], $type[1] ?? null)];
            } else {
                $fields[] = [$name[1], $content];
            }
        }
        return [$fields, $files];
    }

    /** Lets PHP's own query parser give names such as `a[b][]` their shape. */
    private static function nest(array $pairs): array
    {
        $query = array_map(fn (int $index): string => urlencode($pairs[$index][0]) . "=$index", array_keys($pairs));
        parse_str(implode('&', $query), $tree);
        array_walk_recursive($tree, function (mixed &$leaf) use ($pairs): void {
            $leaf = $pairs[(int) $leaf][1];
        });
        return $tree;
    }
}

final class UploadedFile implements UploadedFileInterface
{
    public function __construct(private Stream $stream, private string $fileName, private ?string $mediaType)
    {
    }

    public function getStream(): StreamInterface
    {
        return $this->stream;
    }

    public function moveTo(mixed $targetPath): void
    {
        if (file_put_contents($targetPath, (string) $this->stream) === false) {
            throw new \RuntimeException("The upload could not be written to $targetPath");
        }
    }

    public function getSize(): ?int
    {
        return $this->stream->getSize();
    }

    public function getError(): int
    {
        return $this->fileName === '' ? UPLOAD_ERR_NO_FILE : UPLOAD_ERR_OK;
    }

    public function getClientFilename(): ?string
    {
        return $this->fileName;
    }

    public function getClientMediaType(): ?string
    {
        return $this->mediaType;
    }
}
