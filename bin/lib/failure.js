/** A failure that is reported by its message alone, with no stack trace. */
export class Failure extends Error {}

/** A wrong command line. Nothing has been sent. */
export class UsageFailure extends Failure {}
