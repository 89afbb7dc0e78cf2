// RapidCheck's properties, with the same cases in every run unless RC_PARAMS asks for others.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace ropesearch {

template <class Property>
void expect_property(const Property& property) {
  setenv("RC_PARAMS", "seed=1 max_success=300", 0);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace ropesearch
