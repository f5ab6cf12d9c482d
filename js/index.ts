export * from "./address";
export * from "./barrier";
export * from "./client";
export * from "./paths";
export * from "./queue";
export * from "./reply-tracker";
export * from "./spawn";
