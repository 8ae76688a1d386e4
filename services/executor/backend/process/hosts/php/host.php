<?php

/** Runs one PHP function behind Fission's runtime protocol. */

declare(strict_types=1);

namespace Tapline\Host;

// The siblings have a prefix so that a function's relative `require` can never find one of them.
require __DIR__ . '/tapline_function.php';
require __DIR__ . '/tapline_http.php';
require __DIR__ . '/tapline_interfaces.php';
require __DIR__ . '/tapline_runtime.php';
require __DIR__ . '/tapline_server.php';

// Warnings go to the log, once, and never into a response.
ini_set('display_errors', '0');
ini_set('log_errors', '1');
ini_set('error_log', '');
ini_set('memory_limit', '-1');

Interfaces::provide();
(new Server(new Runtime(), getenv('TAPLINE_HOST_ADDRESS') ?: '127.0.0.1', (int) (getenv('PORT') ?: 8888)))->run();
