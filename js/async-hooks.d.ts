// The part of workerd's node:async_hooks that js/hono-fork.js uses, for checking it without Node's globals.
declare module "node:async_hooks" {
  export class AsyncLocalStorage<T> {
    getStore(): T | undefined;
    run<R>(store: T, callback: () => R): R;
  }
}
