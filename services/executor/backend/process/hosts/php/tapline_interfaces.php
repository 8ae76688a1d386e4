<?php

declare(strict_types=1);

namespace Tapline\Host;

/**
 * Supplies the PSR interfaces that Fission's image has, when the function doesn't bring its own.
 *
 * They are declared without methods, so that classes written for any release of them fit.
 */
final class Interfaces
{
    private const PARENTS = [
        'Psr\Http\Message\MessageInterface' => null,
        'Psr\Http\Message\RequestInterface' => 'MessageInterface',
        'Psr\Http\Message\ResponseInterface' => 'MessageInterface',
        'Psr\Http\Message\ServerRequestInterface' => 'RequestInterface',
        'Psr\Http\Message\StreamInterface' => null,
        'Psr\Http\Message\UploadedFileInterface' => null,
        'Psr\Http\Message\UriInterface' => null,
        'Psr\Log\LoggerInterface' => null,
    ];
    private const LOG_LEVEL = 'Psr\Log\LogLevel';

    public static function provide(): void
    {
        spl_autoload_register([self::class, 'load']);
    }

    public static function load(string $name): void
    {
        if (!array_key_exists($name, self::PARENTS) && $name !== self::LOG_LEVEL) {
            return;
        }
        // Autoloaders that the function registered after this one still come first.
        $loaders = spl_autoload_functions();
        foreach (array_slice($loaders, array_search([self::class, 'load'], $loaders, true) + 1) as $loader) {
            $loader($name);
            if (interface_exists($name, false) || class_exists($name, false)) {
                return;
            }
        }
        if ($name === self::LOG_LEVEL) {
            class_alias(LogLevel::class, $name);
            return;
        }
        $split = strrpos($name, '\\');
        $extends = self::PARENTS[$name] === null ? '' : 'extends ' . self::PARENTS[$name];
        [$namespace, $interface] = [substr($name, 0, $split), substr($name, $split + 1)];
        eval("namespace $namespace; interface $interface $extends {}");
    }
}

final class LogLevel
{
    public const EMERGENCY = 'emergency';
    public const ALERT = 'alert';
    public const CRITICAL = 'critical';
    public const ERROR = 'error';
    public const WARNING = 'warning';
    public const NOTICE = 'notice';
    public const INFO = 'info';
    public const DEBUG = 'debug';
}
