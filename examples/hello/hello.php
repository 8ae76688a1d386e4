<?php

function handler(array $context): void
{
    $context['response']->getBody()->write("Hello from PHP!\n");
}
