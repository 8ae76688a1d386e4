<?php

declare(strict_types=1);

namespace Tapline\Host;

/** Fission's runtime protocol: generic until a load succeeds, after which it serves only that function. */
final class Runtime
{
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;

    private ?UserFunction $function = null;

    public function answer(Incoming $request): Reply
    {
        $path = explode('?', $request->target, 2)[0];
        if ($request->method === 'POST' && in_array($path, ['/specialize', '/v2/specialize'], true)) {
            return $this->specialize($path, $request->body);
        }
        if ($this->function === null) {
            return $path === '/healthz' ? new Reply(200) : Reply::text(500, 'Generic container: no requests supported');
        }
        try {
            return new Reply(200, $this->function->call($request));
        } catch (\Throwable $error) {
            $trace = UserFunction::describe($error);
            error_log($trace);
            return self::failure($trace);
        }
    }

    /** The answer to the request during which `exit` or a fatal error ended the script. */
    public function lastWords(): Reply
    {
        $error = error_get_last();
        $fatal = $error !== null && ($error['type'] & self::FATAL) !== 0;
        $cause = $fatal ? "{$error['message']} in {$error['file']}:{$error['line']}" : 'the file called exit';
        if ($this->function === null) {
            UserFunction::endCapture(0);
            return Reply::text(500, UserFunction::withAdvice($cause));
        }
        $output = $this->function->outputSoFar();
        if ($fatal) {
            return self::failure($cause);
        }
        error_log('The function called exit, which ends its worker; return instead to keep it warm');
        return new Reply(200, $output);
    }

    /** The variable is set by `tapline run`, whose caller is the function's author. */
    private static function failure(string $cause): Reply
    {
        if (!getenv('TAPLINE_HOST_SHOW_ERRORS')) {
            return Reply::text(500, 'Internal Server Error');
        }
        // The file pairs each path in the worker's copy of the package with the author's path.
        $originals = (string) getenv('TAPLINE_HOST_ORIGINALS');
        $pairs = is_file($originals) ? json_decode(file_get_contents($originals), true) : [];
        return Reply::text(500, strtr("$cause\n", array_column($pairs, 1, 0)));
    }

    private function specialize(string $path, string $body): Reply
    {
        if ($this->function !== null) {
            return Reply::text(400, 'Not a generic container');
        }
        $load = $path === '/specialize'
            ? ['filepath' => (getenv('USERFUNCVOL') ?: '/userfunc') . '/user', 'functionName' => '::handler']
            : json_decode($body, true);
        if (!is_string($load['filepath'] ?? null) || !is_string($load['functionName'] ?? '')) {
            return Reply::text(400, 'A load request is a JSON object with a filepath');
        }
        try {
            $this->function = UserFunction::load($load['filepath'], $load['functionName'] ?? '');
            return new Reply(201);
        } catch (\Throwable $error) {
            return Reply::text(500, UserFunction::describe($error));
        }
    }
}
