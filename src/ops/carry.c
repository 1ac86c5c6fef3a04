#include "ops/carry.h"

void push_parts(Op *op, Values *parts, Item item) {
    if (item.kind != ITEM_TENSOR)
        UNSUPPORTED(op, "%s cannot pass through a subgraph", item_kind_name(item.kind));
    PUSH(op->arena, parts, item.tensor);
}

Item take_parts(Op *op, Item like, const Value **cursor) {
    (void)op, (void)like;
    return tensor_item(*(*cursor)++);
}

bool share_form(Op *op, Item *item, Item other) {
    (void)op, (void)item, (void)other;
    return false;
}
