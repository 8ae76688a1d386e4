<?php

/** Loads and calls a function in either of Fission's styles, and explains its failures to its author. */

declare(strict_types=1);

namespace Tapline\Host;

/** A failure that is reported without a stack trace. */
final class LoadError extends \Exception
{
}

final class UserFunction
{
    private ?Response $response = null;
    private bool $usesLogger = false;

    /** @param ?string $handler Without one, the file is run for each request and what it prints is the body. */
    private function __construct(private string $file, private ?string $handler)
    {
    }

    public static function load(string $target, string $entryPoint): self
    {
        [$name, $handler] = explode('::', $entryPoint, 2) + [1 => null];
        if (is_dir($target) && $name === '') {
            throw new LoadError('the package has several files, so it needs an entry point such as index.php::handler');
        }
        $file = is_dir($target) ? "$target/$name" : $target;
        if (!is_file($file)) {
            throw new LoadError(is_dir($target) ? "the package has no $name" : "$target does not exist");
        }
        if ($handler === null) {
            self::checkSyntax($file);
            $script = new self($file, null);
            // In Fission a script sees the server's logger.
            $script->usesLogger = str_contains((string) file_get_contents($file), '$logger->');
            if ($script->usesLogger) {
                require_once __DIR__ . '/tapline_logger.php';
            }
            return $script;
        }
        self::capture($file); // what a handler's file prints while it is included is dropped, as in Fission
        if (!is_callable($handler)) {
            throw new LoadError("$file has no function named '$handler'");
        }
        // Loaded last, so that these classes implement the interfaces of the function's vendor folder if it has one.
        require_once __DIR__ . '/tapline_psr7.php';
        require_once __DIR__ . '/tapline_forms.php';
        require_once __DIR__ . '/tapline_logger.php';
        return new self($file, $handler);
    }

    /** Returns the response's body. Fission gives a function no say in the status or the headers. */
    public function call(Incoming $request): string
    {
        if ($this->handler === null) {
            return self::capture($this->file, $this->usesLogger ? ['logger' => new Logger()] : []);
        }
        $this->response = new Response();
        ($this->handler)([
            'request' => Forms::parse(new ServerRequest($request)),
            'response' => $this->response,
            'logger' => new Logger(),
        ]);
        return $this->outputSoFar();
    }

    public function outputSoFar(): string
    {
        return $this->response === null ? self::endCapture(0) : (string) $this->response->getBody();
    }

    /** Closes every output buffer above the given level, and returns what they held. */
    public static function endCapture(int $level): string
    {
        $output = '';
        for ($open = ob_get_level(); $open > $level; $open--) {
            $output = ob_get_clean() . $output;
        }
        return $output;
    }

    /** The trace without the host's frames. */
    public static function describe(\Throwable $error): string
    {
        if ($error instanceof LoadError) {
            return $error->getMessage();
        }
        $text = $error::class . ": {$error->getMessage()} in {$error->getFile()}:{$error->getLine()}";
        foreach ($error->getTrace() as $frame) {
            if (isset($frame['file']) && dirname($frame['file']) !== __DIR__) {
                $callee = ($frame['class'] ?? '') . ($frame['type'] ?? '') . $frame['function'];
                $text .= "\n  in $callee(), called at {$frame['file']}:{$frame['line']}";
            }
        }
        $cause = $error->getPrevious();
        return self::withAdvice($text) . ($cause === null ? '' : "\nCaused by " . self::describe($cause));
    }

    public static function withAdvice(string $failure): string
    {
        if (preg_match('~Failed opening required \S*vendor/~', $failure)) {
            return "$failure\nInstall the dependencies with: composer install (and include vendor/ in the package)";
        }
        if (preg_match('~(Class|Interface|Trait) "[^"]+" not found~', $failure)) {
            return "$failure\nInstall its package with: composer require VENDOR/PACKAGE (and load vendor/autoload.php)";
        }
        return $failure;
    }

    /** @param array<string, mixed> $variables */
    private static function capture(string $file, array $variables = []): string
    {
        $level = ob_get_level();
        ob_start();
        try {
            // A scope of its own, with no other variable and no class of the host's in it.
            \Closure::bind(static function (): void {
                extract(func_get_arg(1));
                require func_get_arg(0);
            }, null, null)($file, $variables);
        } finally {
            $output = self::endCapture($level);
        }
        return $output;
    }

    /** Runs in another process, since PHP can't compile a file without running it. */
    private static function checkSyntax(string $file): void
    {
        $command = [PHP_BINARY, '-n', '-d', 'display_errors=1', '-d', 'log_errors=0', '-l', $file];
        $lint = proc_open($command, [1 => ['pipe', 'w']], $pipes);
        $report = trim(stream_get_contents($pipes[1]));
        if (proc_close($lint) !== 0) {
            throw new LoadError($report);
        }
    }
}
