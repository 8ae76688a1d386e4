<?php

/** Connections and shutdown. One loop watches every socket, and requests take turns. */

declare(strict_types=1);

namespace Tapline\Host;

final class Connection
{
    private const IO_BYTES = 1 << 18;

    public RequestParser $parser;
    /** The request that the function is working on. */
    public ?Incoming $serving = null;
    /** Whether the last reply has been queued. */
    public bool $ending = false;
    private string $output = '';
    private int $sent = 0;

    /** @param resource $socket */
    public function __construct(public mixed $socket, string $peer)
    {
        stream_set_blocking($socket, false);
        stream_set_read_buffer($socket, 0);
        $this->parser = new RequestParser($peer, fn () => $this->send("HTTP/1.1 100 Continue\r\n\r\n"));
    }

    public function isSending(): bool
    {
        return $this->output !== '';
    }

    public function isIdle(): bool
    {
        return !$this->isSending() && ($this->ending || $this->parser->isIdle());
    }

    /** Returns false once the client has closed its side. */
    public function receive(): bool
    {
        $bytes = Server::quietly(fn () => fread($this->socket, self::IO_BYTES));
        if ($bytes === false || ($bytes === '' && feof($this->socket))) {
            return false;
        }
        if (!$this->ending) {
            $this->parser->feed($bytes);
        }
        return true;
    }

    public function reply(Reply $reply, bool $keepAlive): void
    {
        $this->ending = !$keepAlive;
        [$request, $this->serving] = [$this->serving, null];
        $this->send($reply->encode($request, $keepAlive));
    }

    /** Writes as much as the socket takes without waiting. */
    public function flush(): void
    {
        while ($this->sent < strlen($this->output)) {
            $piece = substr($this->output, $this->sent, self::IO_BYTES);
            $written = Server::quietly(fn () => fwrite($this->socket, $piece));
            if ($written === 0) {
                return;
            }
            if ($written === false) {
                $this->ending = true;
                break;
            }
            $this->sent += $written;
        }
        [$this->output, $this->sent] = ['', 0];
        if ($this->ending) {
            // Not a full close: with bytes still unread that resets the connection, and the reply is lost.
            Server::quietly(fn () => stream_socket_shutdown($this->socket, STREAM_SHUT_WR));
        }
    }

    private function send(string $bytes): void
    {
        $this->output .= $bytes;
        $this->flush();
    }
}

final class Server
{
    private const BACKLOG = 4096;
    /** stream_select() can't watch descriptors from 1024 up, and the function needs some too. */
    private const MAX_CONNECTIONS = 900;
    /** How late a signal is noticed if it comes just before the wait begins. */
    private const WAIT_MICROSECONDS = 500_000;
    private const LAST_WRITE_SECONDS = 5;

    /** @var resource|null */
    private mixed $listener;
    /** @var array<int, Connection> */
    private array $connections = [];
    private bool $stopping = false;

    public function __construct(private Runtime $runtime, string $address, int $port)
    {
        if (function_exists('pcntl_signal')) {
            // Handled between requests only, though it still cuts short a sleep() in the function.
            pcntl_signal(SIGTERM, function (): void {
                $this->stopping = true;
            });
        }
        $url = str_contains($address, ':') ? "tcp://[$address]:$port" : "tcp://$address:$port";
        $context = stream_context_create(['socket' => ['backlog' => self::BACKLOG, 'tcp_nodelay' => true]]);
        $this->listener = stream_socket_server($url, $code, $cause, STREAM_SERVER_BIND | STREAM_SERVER_LISTEN, $context)
            ?: throw new \RuntimeException("Cannot listen on $url: $cause");
    }

    /** Calls PHP's socket functions, whose warnings are routine, out of sight of the function's error handler. */
    public static function quietly(\Closure $operation): mixed
    {
        set_error_handler(fn (): bool => true);
        try {
            return $operation();
        } finally {
            restore_error_handler();
        }
    }

    public function run(): void
    {
        $worker = getmypid();
        register_shutdown_function(fn () => getmypid() === $worker && $this->finishAfterExit());
        while (!$this->stopping || $this->hasWork()) {
            $this->turn();
            if (function_exists('pcntl_signal_dispatch')) {
                pcntl_signal_dispatch();
            }
            if ($this->stopping) {
                $this->stopListening();
            }
        }
    }

    private function hasWork(): bool
    {
        return array_filter($this->connections, fn (Connection $connection): bool => !$connection->isIdle()) !== [];
    }

    private function turn(): void
    {
        $readable = $writable = [];
        foreach ($this->connections as $id => $connection) {
            if ($connection->isSending()) {
                $writable[$id] = $connection->socket;
            } else {
                $readable[$id] = $connection->socket;
            }
        }
        if ($this->listener !== null && count($this->connections) < self::MAX_CONNECTIONS) {
            $readable['listener'] = $this->listener;
        }
        $ready = self::quietly(function () use (&$readable, &$writable): int|false {
            $none = null;
            return stream_select($readable, $writable, $none, 0, self::WAIT_MICROSECONDS);
        });
        foreach ($ready ? array_keys($readable + $writable) : [] as $id) {
            if ($id === 'listener') {
                $this->accept();
            } elseif (isset($writable[$id])) {
                $this->connections[$id]->flush();
                $this->serve($this->connections[$id]);
            } elseif ($this->connections[$id]->receive()) {
                $this->serve($this->connections[$id]);
            } else {
                fclose($this->connections[$id]->socket);
                unset($this->connections[$id]);
            }
        }
    }

    private function accept(): void
    {
        $socket = self::quietly(fn () => stream_socket_accept($this->listener, 0));
        if ($socket !== false) {
            $peer = trim(preg_replace('/:\d+$/', '', (string) stream_socket_get_name($socket, true)), '[]');
            $this->connections[(int) $socket] = new Connection($socket, $peer);
        }
    }

    private function serve(Connection $connection): void
    {
        try {
            while (!$connection->ending && !$connection->isSending() && $request = $connection->parser->next()) {
                $connection->serving = $request;
                $connection->reply($this->runtime->answer($request), $request->keepsAlive() && !$this->stopping);
            }
        } catch (BadRequest $refusal) {
            $connection->reply(Reply::text($refusal->getCode(), $refusal->getMessage()), false);
        }
    }

    /** PHP can't go on after `exit` or a fatal error, but it can still deliver the replies that are due. */
    private function finishAfterExit(): void
    {
        // Stop listening first, so that the next request is refused and goes to another worker.
        $this->stopListening();
        foreach ($this->connections as $connection) {
            if ($connection->serving === null && !$connection->isSending()) {
                fclose($connection->socket);
            }
        }
        foreach (array_filter($this->connections, fn (Connection $open) => is_resource($open->socket)) as $connection) {
            stream_set_blocking($connection->socket, true);
            stream_set_timeout($connection->socket, self::LAST_WRITE_SECONDS);
            if ($connection->serving === null) {
                $connection->flush();
            } else {
                $connection->reply($this->runtime->lastWords(), false);
            }
        }
    }

    private function stopListening(): void
    {
        if ($this->listener !== null) {
            // Processes that the function started hold the socket too, so closing alone would leave it listening.
            self::quietly(fn () => stream_socket_shutdown($this->listener, STREAM_SHUT_RDWR));
            fclose($this->listener);
            $this->listener = null;
        }
    }
}
