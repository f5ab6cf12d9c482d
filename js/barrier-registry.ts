// Two globals that the host's subagents package, and any other loaded copy of the barrier, share with us.

interface Registration {
  handle(payload: unknown): void;
  isCurrent(): boolean;
}

type Registry = Registration[] & { previousHandler?: unknown };

const shared = globalThis as {
  __atomicTerminalOrderingBarrierHandler?: unknown;
  __atomicTerminalOrderingBarrierRegistry?: Registry;
};

function existingRegistry(): Registry | undefined {
  const found = shared.__atomicTerminalOrderingBarrierRegistry;
  return Array.isArray(found) ? found : undefined;
}

export function emitGlobalTerminalOrderingBarrier(payload: unknown): void {
  existingRegistry()
    ?.findLast((registration) => registration?.isCurrent())
    ?.handle(payload);
}

/** Makes `registration` the newest, and returns the function that takes it out again. */
export function enlist(registration: Registration): () => void {
  const registry: Registry =
    existingRegistry() ?? Object.assign([], { previousHandler: shared.__atomicTerminalOrderingBarrierHandler });
  registry.push(registration);
  shared.__atomicTerminalOrderingBarrierRegistry = registry;
  shared.__atomicTerminalOrderingBarrierHandler = emitGlobalTerminalOrderingBarrier;

  return () => {
    if (registry.includes(registration)) registry.splice(registry.indexOf(registration), 1);
    if (registry.length > 0) return;
    if (existingRegistry() === registry) delete shared.__atomicTerminalOrderingBarrierRegistry;
    if (shared.__atomicTerminalOrderingBarrierHandler !== emitGlobalTerminalOrderingBarrier) return;
    const { previousHandler } = registry;
    if (typeof previousHandler === "function") shared.__atomicTerminalOrderingBarrierHandler = previousHandler;
    else delete shared.__atomicTerminalOrderingBarrierHandler;
  };
}
