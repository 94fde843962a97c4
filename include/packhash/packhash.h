/* All of libpackhash but the loop adapters. */
#ifndef PACKHASH_PACKHASH_H
#define PACKHASH_PACKHASH_H

#include <packhash/admin.h>
#include <packhash/client.h>
#include <packhash/codebook.h>
#include <packhash/core.h>
#include <packhash/expiry.h>
#include <packhash/loader.h>
#include <packhash/metrics.h>
#include <packhash/plan.h>
#include <packhash/scan.h>
#include <packhash/store.h>

#endif
