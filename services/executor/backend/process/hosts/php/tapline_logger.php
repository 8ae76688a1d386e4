<?php

declare(strict_types=1);

namespace Tapline\Host;

/** Writes Monolog's lines, less the time, which Tapline's log adds. Its signatures fit psr/log 1 to 3. */
final class Logger implements \Psr\Log\LoggerInterface
{
    private const MONOLOG_LEVELS = [
        100 => 'debug',
        200 => 'info',
        250 => 'notice',
        300 => 'warning',
        400 => 'error',
        500 => 'critical',
        550 => 'alert',
        600 => 'emergency',
    ];

    public function __construct(private string $name = 'Function')
    {
    }

    public function getName(): string
    {
        return $this->name;
    }

    public function withName(string $name): self
    {
        return new self($name);
    }

    public function log(mixed $level, mixed $message, array $context = []): void
    {
        $label = strtoupper((string) (self::MONOLOG_LEVELS[$level] ?? $level));
        $readable = array_map(fn (mixed $item): mixed => $item instanceof \Stringable ? "$item" : $item, $context);
        $flags = JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE | JSON_PARTIAL_OUTPUT_ON_ERROR;
        fwrite(STDOUT, "$this->name.$label: $message" . ($context ? ' ' . json_encode($readable, $flags) : '') . "\n");
    }

    public function emergency(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::EMERGENCY, $message, $context);
    }

    public function alert(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::ALERT, $message, $context);
    }

    public function critical(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::CRITICAL, $message, $context);
    }

    public function error(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::ERROR, $message, $context);
    }

    public function warning(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::WARNING, $message, $context);
    }

    public function notice(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::NOTICE, $message, $context);
    }

    public function info(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::INFO, $message, $context);
    }

    public function debug(mixed $message, array $context = []): void
    {
        $this->log(LogLevel::DEBUG, $message, $context);
    }

    /** Monolog 1 also has addInfo(), addError() and so on. */
    public function __call(string $method, array $arguments): void
    {
        $level = strtolower(preg_replace('/^add/', '', $method));
        if (!in_array($level, self::MONOLOG_LEVELS, true)) {
            throw new \BadMethodCallException("The logger has no method $method()");
        }
        $this->log($level, ...$arguments);
    }
}
