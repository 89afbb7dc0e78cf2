// The tasks whose answer is gathered from several places. They follow RULER's (arXiv 2404.06654).
#pragma once

#include "eval/acceptance/tasks.h"

namespace ropesearch {

Draft multi_value(const ItemBrief& brief, Random& random);
Draft multi_query(const ItemBrief& brief, Random& random);
Draft variables(const ItemBrief& brief, Random& random);
Draft common_words(const ItemBrief& brief, Random& random);
Draft frequent_words(const ItemBrief& brief, Random& random);

}  // namespace ropesearch
