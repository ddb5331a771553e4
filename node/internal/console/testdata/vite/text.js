export const text = "First draft";
